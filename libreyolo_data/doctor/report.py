"""Findings, and the report that holds them."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import Problem
from ..io.text import printable

if TYPE_CHECKING:
    from .context import Exam


class Severity(StrEnum):
    """An error fails the check, and a warning fails a strict one."""

    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


@dataclass
class Finding:
    """One thing that a check found. `count` is the total; `paths` and `locations` are the first examples."""

    check_id: str
    severity: Severity
    message: str
    split: str | None = None
    paths: list[Path] = field(default_factory=list)
    count: int | None = None
    details: dict[str, Any] = field(default_factory=dict)
    locations: list[Problem] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the finding for JSON, without what is unset."""
        optional: dict[str, Any] = {
            "split": self.split,
            "count": self.count,
            "paths": list(map(str, self.paths)),
            "details": self.details,
        }
        optional["locations"] = [{"file": p.file, "line": p.line, "cause": p.cause} for p in self.locations]
        always = {"check_id": self.check_id, "severity": self.severity.value, "message": self.message}
        return always | {key: value for key, value in optional.items() if value or value == 0}


@dataclass(repr=False)
class Report:
    """Findings, errors first, and the dataset's figures."""

    findings: list[Finding]
    stats: dict[str, Any]
    skipped_checks: list[str] = field(default_factory=list)
    exam: "Exam | None" = field(default=None, compare=False)

    def _of(self, severity: Severity) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is severity]

    @property
    def errors(self) -> list[Finding]:
        """What stops the loader, or would spoil training."""
        return self._of(Severity.ERROR)

    @property
    def warnings(self) -> list[Finding]:
        """What is probably a mistake."""
        return self._of(Severity.WARNING)

    @property
    def infos(self) -> list[Finding]:
        """What is worth knowing."""
        return self._of(Severity.INFO)

    def summary(self) -> dict[str, int]:
        """Return the number of findings of each severity."""
        return {f"{severity}s": len(self._of(severity)) for severity in Severity}

    def exit_code(self, strict: bool = False) -> int:
        """Return 1 if there are errors, or with `strict` warnings; else 0."""
        return int(bool(self.errors or (strict and self.warnings)))

    def to_dict(self) -> dict[str, Any]:
        """Return the report for JSON."""
        findings = [finding.to_dict() for finding in self.findings]
        return {
            "summary": self.summary(),
            "stats": self.stats,
            "findings": findings,
            "skipped_checks": list(self.skipped_checks),
        }

    def render_human(self, max_paths: int = 3) -> str:
        """Return the report for a terminal. Control characters in names are spelled out."""
        lines = [f"{self.stats['yaml']}: {self.stats['task']}, {self.stats['nc']} classes"]
        for name, split in self.stats["splits"].items():
            lines.append(
                f"  {name}: {split['images']:,} images, {split['instances']:,} objects, "
                f"{split['background']:,} background"
            )
        for finding in self.findings:
            lines += [
                "",
                f"{finding.severity.upper():8}{finding.check_id}{f' [{finding.split}]' if finding.split else ''}",
                f"        {finding.message}",
            ]
            lines += [
                f"          {str(problem).removesuffix(': ')}" for problem in finding.locations[:max_paths]
            ]
            if len(finding.locations) > max_paths:
                lines.append("          ...")
        totals = ", ".join(
            f"{count} {name[:-1] if count == 1 else name}" for name, count in self.summary().items()
        )
        lines += [
            "",
            f"{totals}.{f' {len(self.skipped_checks)} checks were skipped.' if self.skipped_checks else ''}",
        ]
        return "\n".join(printable(line).replace("\n", "\\n") for line in lines)

    def render_html(self) -> str:
        """Return one self-contained page, with plots and thumbnails."""
        from .page import render_page

        return render_page(self)

    __repr__ = render_human

    def _repr_html_(self) -> str:
        import html

        page = html.escape(self.render_html())
        return f'<iframe sandbox style="width:100%;height:640px;border:0" srcdoc="{page}"></iframe>'
