const NOTE_CHARACTERS = 62;
const SMALLEST_SCALE = 0.7; // A chart that would have to shrink further scrolls instead.

// On a phone, panels go under each other and legends below, so that the text keeps its size.
function narrowed(spec) {
  spec.config = { ...spec.config, legend: { orient: "bottom", columns: 1 } };
  if (spec.concat) spec.columns = 1;
  for (const panel of spec.concat ?? [spec]) {
    if (panel.width > 320 && panel.width !== panel.height) panel.width = 300;
  }
  if (Array.isArray(spec.title.subtitle)) {
    const line = new RegExp(`\\S.{0,${NOTE_CHARACTERS}}(?=\\s|$)|\\S+`, "g");
    spec.title.subtitle = spec.title.subtitle.join(" ").match(line) ?? [];
  }
  return spec;
}

async function draw(figure) {
  const spec = JSON.parse(figure.textContent);
  const isNarrow = matchMedia("screen and (max-width: 600px)").matches;
  try {
    await vegaEmbed(figure, isNarrow ? narrowed(spec) : spec, { renderer: "svg", actions: false });
    const svg = figure.querySelector("svg");
    figure.style.setProperty("--narrowest", `${SMALLEST_SCALE * svg.width.baseVal.value}px`);
  } catch (error) {
    figure.textContent = `This chart could not be drawn: ${error}`;
  }
}

// Cells sort by their number in data-order, and those without one go last.
function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = (row) => Number(row.cells[heading.cellIndex].dataset.order);
  const rows = [...body.rows];
  rows.sort((a, b) => isNaN(order(a)) - isNaN(order(b)) || sign * (order(a) - order(b)) || 0);
  body.append(...rows);
}

// Many browsers hide their scroll bars, so a table that was cut off could pass for a whole one.
const scrolling = new ResizeObserver((entries) => {
  for (const { target: box } of entries) {
    const isCut = box.scrollHeight > box.clientHeight || box.scrollWidth > box.clientWidth;
    box.nextElementSibling.hidden = !isCut;
  }
});

for (const box of document.querySelectorAll(".table")) scrolling.observe(box);
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
await Promise.all([...document.querySelectorAll("figure")].map(draw));
document.querySelector(":target")?.scrollIntoView(); // The charts have moved it.
