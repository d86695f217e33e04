const NOTE_CHARACTERS = 62;

// On a phone, panels go under each other and legends below, so that the text keeps its size.
function narrowed(spec) {
  spec.config = { ...spec.config, legend: { orient: "bottom", symbolDirection: "vertical" } };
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

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
await Promise.all([...document.querySelectorAll("figure")].map(draw));
document.querySelector(":target")?.scrollIntoView(); // The charts have moved it.
