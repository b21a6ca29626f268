"""Tables as LaTeX, in which users' text stays text."""

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # or they would extend a \\ before
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "→": r"$\rightarrow$",
        "µ": r"$\mu$",
    }
)


def latex_text(header: list[str], rows: list[list[str]], *, bold_first: bool) -> str:
    """A booktabs tabular."""

    def line(cells: list[str], form: str = "%s") -> str:
        escaped = (" ".join(cell.split()).translate(_LATEX) for cell in cells)
        return " & ".join(form % cell for cell in escaped) + r" \\"

    lines = [
        r"\begin{tabular}{l" + "r" * (len(header) - 1) + "}",
        r"\toprule",
        line(header),
        r"\midrule",
        line(rows[0], r"\textbf{%s}" if bold_first else "%s"),
        *map(line, rows[1:]),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
