"""The shape of a digest."""

from pydantic import BaseModel, Field


class Story(BaseModel):
    headline: str
    summary: str
    url: str | None = None


class Digest(BaseModel):
    date: str
    stories: list[Story] = Field(min_length=1)
