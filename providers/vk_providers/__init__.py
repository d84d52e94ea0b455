"""Everything that touches an agent: processes, the state directory, adapters and the runner."""
