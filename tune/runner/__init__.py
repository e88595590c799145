"""The loop that joins searcher, scheduler, executor and journal. Internal."""

__all__: list[str] = []
