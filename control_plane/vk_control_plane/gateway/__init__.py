"""The way from a run to its tools: policy, approval, leases, dispatch and the record."""
