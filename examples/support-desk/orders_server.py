"""The shop's orders, served over MCP. All of them are invented."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("orders", log_level="WARNING")
ORDERS = {"A-17": "delivered 12 days ago", "B-42": "delivered 45 days ago"}


@server.tool()
def order_status(order: str) -> str:
    """Say where an order is."""
    return ORDERS.get(order, "no such order")


@server.tool()
def delete_order(order: str) -> str:
    """Erase an order and its payments, for good."""
    ORDERS.pop(order, None)
    return f"{order} is erased"


if __name__ == "__main__":
    server.run()
