"""A Django app in one file, whose cache is django-redis."""

import os
import sys

from django.conf import settings
from django.core.cache import cache
from django_redis import get_redis_connection

settings.configure(CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": os.environ["REDIS_URL"]}})


def load() -> str:
    """Stand for a slow query, which returns when the test lets it."""
    database = get_redis_connection()
    row: bytes = database.get("row")
    database.incr("loads")
    database.blpop("gate")
    return row.decode()


def remember() -> None:
    print(cache.get_or_set("invoice:1", load, 86400))


def forget() -> None:
    cache.delete("invoice:1")


{"remember": remember, "forget": forget}[sys.argv[1]]()
