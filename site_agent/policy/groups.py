"""The groups of sites to whose totals this site contributes.

The coordinator issues the certificates, so it could invent members, and the difference between two
groups' totals reveals the sites that are in only one (So et al., 2021). A site therefore pins its
first group, with the members' keys. Any other group needs approval.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from orion_core.base.files import (
    load_json_model,
    make_private_directory,
    path_exists,
    write_private_file,
)
from orion_core.base.names import format_names
from site_agent.audit import AuditLog
from site_agent.policy.approvals import ApprovalDecision, ApprovalStore, GroupTerms
from site_agent.state import SiteStateDirectory

_ID_DIGITS = 16


def build_group_terms(fingerprints: Mapping[str, str]) -> GroupTerms:
    digest = hashlib.sha256(ascii(sorted(fingerprints.items())).encode()).hexdigest()
    return GroupTerms(id=f"group-{digest[:_ID_DIGITS]}", fingerprints=dict(fingerprints))


class GroupGuard:
    def __init__(self, state: SiteStateDirectory, approvals: ApprovalStore) -> None:
        # The pin is kept with the quotas, so that backups include it.
        self._pin_file, self._approvals = state.quota_directory / "first-group.pin", approvals

    def request_decision(self, terms: GroupTerms, analyst: str) -> ApprovalDecision:
        """Return the decision on a group, and register the group if it needs one."""
        if self._approvals.find_approval(terms.id):
            return self._approvals.request_decision(terms)
        if (pinned := self._load_pin()) == terms:
            return ApprovalDecision.APPROVED
        # A declined group may have been approved before, so its totals may be known.
        decided = [
            approval.terms
            for approval in self._approvals.list_approvals()
            if approval.decision is not ApprovalDecision.PENDING
        ]
        known = [group for group in (pinned, *decided) if isinstance(group, GroupTerms)]
        if not known:
            return ApprovalDecision.APPROVED
        return self._approvals.request_decision(terms, analyst, tuple(list_risks(terms, known)))

    def pin_first_group(self, terms: GroupTerms, audit: AuditLog) -> None:
        """Pin the group unless one is pinned. Call this before a share is released to it."""
        if path_exists(self._pin_file):
            return
        audit.append_record("pinned", fingerprints=terms.fingerprints, **terms.audit_details)
        make_private_directory(self._pin_file.parent)
        write_private_file(self._pin_file, terms.model_dump_json().encode())
        self._approvals.request_decision(terms, remarks=("This is the site's first group.",))
        # The coordinator chooses job IDs, so this ID may belong to a job.
        if (approval := self._approvals.get_approval(terms.id)).terms == terms:
            self._approvals.set_decision(approval, ApprovalDecision.APPROVED)

    def _load_pin(self) -> GroupTerms | None:
        if not path_exists(self._pin_file):
            return None
        return load_json_model(GroupTerms, self._pin_file, "the site's first group")


def list_risks(group: GroupTerms, known: Sequence[GroupTerms]) -> Iterator[str]:
    """Yield what approving `group` would allow, given the groups that were decided before."""
    keys = {member for other in known for member in other.fingerprints.items()}
    known_sites = {site for site, _ in keys}
    unseen = [member[0] for member in sorted(group.fingerprints.items()) if member not in keys]
    if changed := [site for site in unseen if site in known_sites]:
        yield (
            f"The key of {format_names(changed)} has CHANGED. Confirm the fingerprint with that "
            "site, and not through the coordinator."
        )
    if new := [site for site in unseen if site not in known_sites]:
        yield (
            f"No earlier group has {format_names(new)}. Confirm the fingerprint with that site, "
            "and not through the coordinator."
        )
    before = [set(other.fingerprints) for other in known]
    isolable = _find_isolated_sites([*before, set(group.fingerprints)])
    if isolated := sorted(isolable - _find_isolated_sites(before)):
        yield f"With this group's totals, the coordinator could isolate {format_names(isolated)}."
    elif difference := min((sites ^ group.fingerprints.keys() for sites in before), key=len):
        yield (
            "Subtracting the totals of the most similar earlier group would leave those of "
            f"{format_names(sorted(difference))} together."
        )


def _find_isolated_sites(groups: Sequence[set[str]]) -> set[str]:
    """Return the sites whose share is a linear combination of the groups' totals."""
    sites = sorted(set().union(*groups))
    incidence = np.array([[site in group for site in sites] for group in groups], float)
    projection = np.linalg.pinv(incidence) @ incidence
    return {site for site, kept in zip(sites, np.diag(projection), strict=True) if kept > 1 - 1e-9}
