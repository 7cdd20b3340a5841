"""The doctor's report: its findings and the dataset's figures, as text, JSON or a page."""

import html
import textwrap
from dataclasses import dataclass, field
from typing import Any

from ..errors import shown
from ..io.text import printable
from .context import CheckContext
from .findings import Finding, Severity

_REMEDY_WIDTH = 110  # characters
_LISTED_ERRORS = 100  # places of one error; each has to be corrected


@dataclass(repr=False)
class Report:
    """Findings, errors first, and the dataset's figures."""

    findings: list[Finding]
    stats: dict[str, Any]
    skipped_checks: list[str] = field(default_factory=list)
    context: CheckContext | None = field(default=None, compare=False)  # for the page's plots and thumbnails

    def _with_severity(self, severity: Severity) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is severity]

    @property
    def errors(self) -> list[Finding]:
        """What stops the loader, or would spoil training."""
        return self._with_severity(Severity.ERROR)

    @property
    def warnings(self) -> list[Finding]:
        """What is probably a mistake."""
        return self._with_severity(Severity.WARNING)

    @property
    def infos(self) -> list[Finding]:
        """What is worth knowing."""
        return self._with_severity(Severity.INFO)

    def summary(self) -> dict[str, int]:
        """Return the number of findings of each severity."""
        return {"errors": len(self.errors), "warnings": len(self.warnings), "infos": len(self.infos)}

    def exit_code(self, strict: bool = False) -> int:
        """Return 1 if there are errors, or with `strict` warnings; else 0."""
        if self.errors or (strict and self.warnings):
            return 1
        return 0

    def to_dict(self) -> dict[str, Any]:
        """Return the report for JSON."""
        return {
            "summary": self.summary(),
            "stats": self.stats,
            "findings": [finding.to_dict() for finding in self.findings],
            "skipped_checks": list(self.skipped_checks),
        }

    def render_human(self, max_paths: int = 3) -> str:
        """Return the report for a terminal. Control characters in names are spelled out."""
        lines = [f"{self.stats['yaml']}: {self.stats['task']}, {self.stats['nc'] or 0} classes"]
        for name, split in self.stats["splits"].items():
            lines.append(
                f"  {name}: {split['images']:,} images, {split['instances']:,} objects, "
                f"{split['background']:,} background"
            )
        for finding in self.findings:
            lines.append("")
            lines += _finding_lines(finding, max_paths)
        lines.append("")
        lines.append(self._totals_line())
        return "\n".join(printable(line).replace("\n", "\\n") for line in lines)

    def _totals_line(self) -> str:
        totals = []
        for plural, count in self.summary().items():
            noun = plural.removesuffix("s") if count == 1 else plural
            totals.append(f"{count} {noun}")
        line = ", ".join(totals) + "."
        if self.skipped_checks:
            line += f" {len(self.skipped_checks)} checks were skipped."
        return line

    def render_html(self) -> str:
        """Return one self-contained page, with plots and thumbnails."""
        from .page import render_page  # imports jinja2, which most runs do not need

        assert self.context is not None
        return render_page(self.context, self.findings, self.stats, self.summary(), self.skipped_checks)

    def __repr__(self) -> str:
        return self.render_human()

    def _repr_html_(self) -> str:
        page = html.escape(self.render_html())
        return f'<iframe sandbox style="width:100%;height:640px;border:0" srcdoc="{page}"></iframe>'


def _finding_lines(finding: Finding, max_paths: int) -> list[str]:
    heading = f"{finding.severity.upper():8}{finding.check_id}"
    if finding.split:
        heading += f" [{finding.split}]"
    lines = [heading, f"        {finding.message}"]
    examples = _examples(finding)
    is_refusal = any(place.fatal for place in finding.locations)
    limit = max(max_paths, _LISTED_ERRORS) if is_refusal else max_paths
    for example in examples[:limit]:
        lines += [f"          {line}" for line in example]
    if len(examples) > limit:
        lines.append("          ...")
    if finding.remedy:
        lines += textwrap.wrap(
            finding.remedy,
            _REMEDY_WIDTH,
            initial_indent="        Remedy: ",
            subsequent_indent=" " * 16,
            break_on_hyphens=False,
        )
    return lines


def _examples(finding: Finding) -> list[list[str]]:
    """Return the lines of each example: two for a pair, and one for a place."""
    if finding.pairs:
        return [
            [shown(f"- [{first.split}] {first.file}"), shown(f"  [{second.split}] {second.file}")]
            for first, second in finding.pairs
        ]
    # A place without a cause ends in a colon.
    return [[str(place).removesuffix(": ")] for place in finding.locations]
