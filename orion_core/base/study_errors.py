"""Why a study cannot be applied to a site's table. An agent sends only the code and study text."""

from enum import IntEnum

from orion_core.base.errors import InputError


class StudyFaultCode(IntEnum):
    """The values are part of the wire protocol: append only."""

    UNREADABLE = 0
    UNKNOWN_COLUMN = 1
    DUPLICATE_NAME = 2
    NOT_NUMERIC = 3
    TYPE_MISMATCH = 4
    AMBIGUOUS_DATE = 5
    NOT_A_DATE = 6
    NO_PATIENT_KEY = 7
    NOT_SORTABLE = 8
    EMPTY_COHORT = 9
    MOSTLY_INVALID = 10
    NOT_BINARY = 11
    DATE_AS_VARIABLE = 12


_CAUSES = {
    StudyFaultCode.UNREADABLE: (
        "{column} cannot be read as the study declares. The site's preview of the study shows why"
    ),
    StudyFaultCode.UNKNOWN_COLUMN: (
        "the site has no column {column}, or does not allow it. Add a `rename` or a `derive` for "
        "the site, or ask it to allow the column"
    ),
    StudyFaultCode.DUPLICATE_NAME: "two columns would be named {column}. Rename one of them",
    StudyFaultCode.NOT_NUMERIC: "{column} does not hold numbers. Add a `recode` for the site",
    StudyFaultCode.TYPE_MISMATCH: (
        "it combines values of different types, such as text and a number, or a number and a date. "
        "Add a `recode` for the site, or give the date's format under `dates`"
    ),
    StudyFaultCode.AMBIGUOUS_DATE: (
        "the order of day and month in {column} is ambiguous. Give its format under `dates`, such "
        'as "%d/%m/%Y"'
    ),
    StudyFaultCode.NOT_A_DATE: (
        "most values of {column} are not dates in a known format. Give its format under `dates`"
    ),
    StudyFaultCode.NO_PATIENT_KEY: "no column clearly identifies the patient. Declare `patient`",
    StudyFaultCode.NOT_SORTABLE: (
        "{column} holds neither numbers nor dates. List its `levels` in order, or name another "
        "column"
    ),
    StudyFaultCode.EMPTY_COHORT: (
        "no patient meets it. Check the site's codes and units, or leave the site out"
    ),
    StudyFaultCode.MOSTLY_INVALID: (
        "most values of {column} are outside the dictionary. Add a `recode` or `units` for the "
        "site, or correct the variable's `levels` or `range`"
    ),
    StudyFaultCode.NOT_BINARY: (
        "{column} is binary, but has more than two values. List its `levels`, or add a `recode` "
        "for the site"
    ),
    StudyFaultCode.DATE_AS_VARIABLE: (
        "{column} holds dates, which never leave a site. Derive a number from it, such as the days "
        "between two dates, or give it the type `date`"
    ),
}


class StudyError(InputError):
    """`line` and `column` quote the study. `detail` may quote the data, so it stays at the site."""

    def __init__(
        self, site: str, code: StudyFaultCode, line: str = "", column: str = "", detail: str = ""
    ) -> None:
        subject = f"the study's line {line!r}" if line else "the study"
        cause = _CAUSES[code].format(column=repr(column) if column else "a column")
        super().__init__(f"Site {site!r} cannot apply {subject}: {cause}. {detail}".rstrip())
        self.code, self.line, self.column = code, line, column
