"""An MCP client for tool servers that leaves their results unparsed."""
