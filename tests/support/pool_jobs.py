"""A job that can be pickled for another process."""


def wipe_table(table):
    from crewai.tools import tool

    @tool("wipe")
    def wipe(table: str) -> str:
        """Wipe a table."""
        return f"wiped {table}"

    return wipe.run(table=table)
