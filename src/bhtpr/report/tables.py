"""Marks a page's tables, so that its style can show each row as a card where the columns would not fit."""

import html
import re
from collections import Counter

# With more columns than these, rows become cards on a phone and on paper.
MOST_ON_A_PHONE, MOST_ON_PAPER = 3, 8
LONG_WORD = re.compile(r"\S{19,}")
# Every value in a page is escaped, so any "<" starts one of the template's own tags.
_TABLE = re.compile(r"<table([^>]*)>(.*?)</table>", re.DOTALL)
_ROW = re.compile(r"<tr\b.*?</tr>", re.DOTALL)
_CELL = re.compile(r"<(t[dh])\b([^>]*)>(.*?)</\1>", re.DOTALL)


def with_labelled_cells(page: str) -> str:
    return _TABLE.sub(_labelled_table, page)


def _labelled_table(table: re.Match[str]) -> str:
    attributes, body = table.groups()
    labels = [_text(cell[3]) for cell in _CELL.finditer(body[: max(body.find("</thead>"), 0)])]
    covered: Counter[int] = Counter()  # for each column, how many more rows a cell above spans

    def labelled_row(row: re.Match[str]) -> str:
        column = 0

        def labelled_cell(cell: re.Match[str]) -> str:
            nonlocal column
            tag, own, content = cell.groups()
            while covered[column] > 0:
                column += 1
            text, width = _text(content), _span("colspan", own)
            if text in ("", "·") and "<svg" not in content:
                own += " data-blank"
            elif text and tag == "td" and width == 1 and column < len(labels):
                own += f' data-label="{html.escape(labels[column])}"'
            covered[column] = _span("rowspan", own)
            column += width
            return f"<{tag}{own}{' data-long' * bool(LONG_WORD.search(text))}>{content}</{tag}>"

        marked = _CELL.sub(labelled_cell, row[0])
        covered.subtract(list(covered))
        return marked

    marks = " data-cards" * (len(labels) > MOST_ON_A_PHONE) + " data-wide" * (len(labels) > MOST_ON_PAPER)
    return f"<table{attributes}{marks}>{_ROW.sub(labelled_row, body)}</table>"


def _text(markup: str) -> str:
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def _span(name: str, attributes: str) -> int:
    found = re.search(rf'\b{name}="(\d+)"', attributes)
    return int(found[1]) if found else 1
