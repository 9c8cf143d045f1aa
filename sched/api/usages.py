"""What is in use, by provider and by project."""

from collections import Counter

from roost.common.errors import Forbidden, InvalidInput, quoted
from roost.common.http.routing import Routes
from roost.sched.api import consumers, lookups
from roost.sched.api.allocations import CONSUMER_TYPE
from roost.sched.api.call import EVERYONE, READERS, Call, Reply
from roost.sched.api.consumers import UNKNOWN_TYPE
from roost.sched.claims.consumers import NOBODY
from roost.sched.ledger.cache import Cache

ROUTES = Routes()


@ROUTES.on("GET", "/resource_providers/{uuid}/usages", READERS)
def show_provider_usages(call: Call, uuid: str) -> Reply:
    def count(cache: Cache) -> Reply:
        provider = lookups.find_provider(cache, uuid)
        usages = dict.fromkeys(provider.inventories, 0) | cache.used.get(provider.id, {})
        return Reply({"resource_provider_generation": provider.generation, "usages": usages})

    return call.read(count)


@ROUTES.on("GET", "/usages", EVERYONE, since=9)
def show_project_usages(call: Call) -> Reply:
    query = call.query(project_id=9, user_id=9, consumer_type=38)
    project, user, kind = query.get("project_id"), query.get("user_id"), query.get("consumer_type")
    if call.caller.scope not in (None, project):
        raise Forbidden(f"the caller may see only the usage of the project {call.caller.scope}")
    if not project or user == "" or max(len(project), len(user or "")) > 255:
        raise InvalidInput("give project_id, and user_id if you wish, each of 1 to 255 characters")
    if kind is not None and kind not in ("all", UNKNOWN_TYPE) and not CONSUMER_TYPE.fullmatch(kind):
        raise InvalidInput(f"consumer_type must be all, unknown, or of A-Z, 0-9 and _, unlike {quoted(kind)}")
    records = call.read(lambda cache: list(cache.claims.values()))
    as_one = kind == "all" or call.version < 38
    totals: dict[str, Counter[str]] = {}
    with call.shared.cpu_lock:
        for consumer in consumers.all_as_consumers(
            each for each in records if (each.claim.project or NOBODY) == project
        ):
            if user in (None, consumer.user) and kind in (None, "all", consumer.consumer_type):
                total = totals.setdefault("all" if as_one else consumer.consumer_type, Counter())
                for amounts in consumer.allocations.values():
                    total.update(amounts)
                if call.version >= 38:
                    total["consumer_count"] += 1
    return Reply({"usages": totals if call.version >= 38 else totals.get("all", {})})
