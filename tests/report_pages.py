"""Reading a report's HTML."""

import json
from dataclasses import dataclass, field
from html.parser import HTMLParser


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    def all(self, tag=None):
        inner = [child for child in self.children if isinstance(child, Element)]
        return [found for c in inner for found in [c] * (tag in (None, c.tag)) + c.all(tag)]

    def by_id(self, name):
        return next((each for each in self.all() if each.attributes.get("id") == name), None)

    @property
    def text(self):
        parts = (child if isinstance(child, str) else child.text for child in self.children)
        return " ".join(" ".join(parts).split())


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("page", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self.open[-1].children.append(element)
        if tag not in ("meta", "link"):
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parsed(html):
    parser = Parser()
    parser.feed(html)
    return parser.open[0]


def report(task, folder, **options):
    """Write a report and parse it. Every link must lead to exactly one place on the page."""
    task.report(folder / "report.html", **options)
    page = parsed((folder / "report.html").read_text("utf-8"))
    ids = [f"#{each.attributes['id']}" for each in page.all() if "id" in each.attributes]
    assert [a.text for a in page.all("a") if ids.count(a.attributes["href"]) != 1] == []
    return page


def chart_titles(page):
    return [json.loads(figure.text)["title"]["text"] for figure in page.all("figure")]


def _sentences(page, name):
    found = page.by_id(name)
    return [] if found is None else [item.all("p")[0].text for item in found.all("li")]


def problems(page):
    return _sentences(page, "problems")


def notes(page):
    return _sentences(page, "notes")
