"""The MCP server that a job gets when `expose_tools` names some of its tools."""
