"""Policy enforcement for every request: allowlists, approvals, quotas and auditing."""
