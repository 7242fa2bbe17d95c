"""Who may read and write what: tenants, spaces, grants and the policy."""
