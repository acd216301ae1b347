"""Lay an answer out for the terminal and in Markdown."""

from dataclasses import replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfrepro.model import SMALLEST, Answer, Explanation, Reduced, Status, Workarounds
from tfrepro.reports import explanation, text
from tfrepro.reports.markdown import bullets, table
from tfrepro.reports.terminal import new_table

MOST_SCRIPT_LINES = 60


def show(answer: Answer, console: Console) -> None:
    """Print an answer. The headline comes last, where a reader or a script looks for it."""
    console.print(Text(text.one_line(_title(answer)), "bold"))
    if answer.followed:
        console.print(Text(text.one_line(f"Following: {answer.followed}")))
    if answer.rows:
        console.print("", _table(answer), sep="\n")
    console.print()
    if isinstance(answer.conclusion, Explanation):
        for detail in explanation.details(answer.conclusion):
            console.print(Text(text.one_line(detail)))
    for line in _sentences(answer):
        console.print(Text(text.one_line(line, 1000)))
    code = _paste(answer) or _script(answer)
    if code:
        console.print(Text(f"\n{text.plain(code)}\n"), soft_wrap=True)  # a wrapped line would not paste
    console.print(Text(text.one_line(answer.headline), "bold"), soft_wrap=True)


def markdown(answer: Answer, *, brief: bool = False) -> str:
    """Return an answer without a heading, so that it fits under any.

    `brief` leaves out the trouble and the method, and only names the switches that change nothing.
    """
    parts = [f"**{text.markdown(answer.headline)}**"]
    if brief:
        answer = _shortened(answer)
    elif answer.followed:
        parts.append(text.markdown(f"{_title(answer)}, following {answer.followed}."))
    else:
        parts.append(text.markdown(f"{_title(answer)}."))
    if answer.rows:
        parts.append(table(answer.header, answer.rows))
    if sentences := _sentences(answer):
        parts.append(bullets(sentences))
    if paste := _paste(answer):
        parts.append(text.fenced(paste))
    if script := _script(answer):
        parts.append(text.fenced(script, "python"))
    return "\n\n".join(parts) + "\n"


def _shortened(answer: Answer) -> Answer:
    """Return the answer without its method, and with one line for the switches that change nothing."""
    answer = replace(answer, method="")
    if not isinstance(answer.conclusion, Workarounds) or Status.SHOWS not in answer.statuses:
        return answer
    rows = []
    useless = []
    for row, status in zip(answer.rows, answer.statuses, strict=True):
        if status is Status.SHOWS:
            useless.append(row[0])
        else:
            rows.append(row)
    lines = (*answer.lines, f"These change nothing: {', '.join(useless)}.")
    return replace(answer, rows=tuple(rows), statuses=(), lines=lines)


def _title(answer: Answer) -> str:
    return f"tfrepro {answer.command}: {answer.workload} on {answer.target}"


def _table(answer: Answer) -> Table:
    # Shapes and values are too long for a column beside the others, so they are printed below.
    columns = [index for index, heading in enumerate(answer.header) if heading != explanation.DETAIL]
    grid = new_table(*[answer.header[index] for index in columns])
    for row in answer.rows:
        grid.add_row(*[Text(text.one_line(row[index], 160)) for index in columns])
    return grid


def _sentences(answer: Answer) -> list[str]:
    if answer.method:
        return [*answer.lines, answer.method]
    return list(answer.lines)


def _paste(answer: Answer) -> str:
    """Return the commands or code to paste, whose spacing and line breaks matter."""
    return str(answer.facts.get("paste", ""))


def _script(answer: Answer) -> str:
    """Return the reduced script, if it is short enough to be read in passing."""
    found = answer.conclusion
    if isinstance(found, Reduced) and found.lines <= MOST_SCRIPT_LINES:
        return found.files[SMALLEST].rstrip()
    return ""
