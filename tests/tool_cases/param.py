from functools import partial

from tool_cases import drop_field, drop_nodes, edit_attr, recording, rewrite, schema
from trace_lint.model.summary import REPAIRS_KEY
from trace_lint.testing import Collective

host = partial(recording, stages=("host",))


def calling(op, *changes, **call):
    return host(*changes, collectives=[Collective(op, **call)], groups={"a1f": [0, 1]})


def table_without_count(group):
    def change(job):
        values = job.nodes("process_group:init")[0]["inputs"]["values"]
        before, name, after = values[0].partition(f'"pg_name": "{group}"')
        values[0] = before + name + after.replace("group_count", "other", 1)

    return change


def named(name):
    return edit_attr("collective_name", name)


CASES = {
    "UNKNOWN_SCHEMA": host(schema("2.0.0")),
    "BAD_FIELD": host(drop_field("inputs")),
    "OLD_SCHEMA": host(schema("1.0.2-chakra.0.0.4")),
    "not OLD_SCHEMA, the oldest that it takes": host(schema("1.0.3-chakra.0.0.4")),
    "INCOMPLETE_TABLE": host(table_without_count("0")),
    "not INCOMPLETE_TABLE, a hashed group": calling("all_reduce", table_without_count("a1f")),
    "NO_RECORDS": host(collectives=[]),
    "NO_RECORDS_ON_GLOO": host(backend="gloo"),
    "CALLS_WITHOUT_RECORD": host(
        lambda job: job.nodes("record_param_comms")[0].update(name="wrapper")
    ),
    "not CALLS_WITHOUT_RECORD, annotations are absent": host(drop_nodes("nccl:")),
    "UNEXPECTED_FILE_NAMES": host(paths={"host": "et_{}.json"}),
    "not UNEXPECTED_FILE_NAMES, gzip": host(paths={"host": "rank-{}.json.gz"}),
    "not UNEXPECTED_FILE_NAMES, one is empty": host(
        then=rewrite("host/rank-1.json", lambda _: b"")
    ),
    "UNEXPECTED_FILE_NAMES, only one": host(
        then=lambda folder: (folder / "host/rank-1.json").rename(folder / "host/rank_1.json")
    ),
    "not NO_RECORDS, an empty Kineto trace is no concern": host(
        stages=("host", "kineto"), then=rewrite("kineto/rank-1.json", lambda _: b"")
    ),
    "NO_COLLECTIVE_NAME": host(named(None), schema("1.0.3-chakra.0.0.4")),
    "ATTRIBUTE_REMOVED": host(named(None)),
    "CUT_SHORT": host(lambda job: job.host[1].update({REPAIRS_KEY: ["truncated-file: closed it"]})),
    "UNLISTED_GROUP": calling("all_reduce", group="7", ranks=[0, 1]),
    "not UNLISTED_GROUP, init": calling("all_reduce", named("init"), group="7", ranks=[0, 1]),
    "PEER_IN_HASHED_GROUP": calling("broadcast", group="a1f"),
    "HASHED_GROUP": calling("all_reduce", group="a1f"),
    "not HASHED_GROUP, wait": calling("all_reduce", named("wait"), group="a1f"),
    "PEER_OUTSIDE_GROUP": calling("broadcast", peer=2),
    "PEER_OUTSIDE_GROUP, negative": calling("broadcast", peer=-3),
    "not PEER_OUTSIDE_GROUP, the last rank": calling("broadcast", peer=1),
    "not PEER_OUTSIDE_GROUP, counted from the end": calling("broadcast", peer=-2),
    "UNKNOWN_COLLECTIVE": calling("all_gather", named("allgather_coalesced")),
    "not UNKNOWN_COLLECTIVE, an alias": calling("all_gather", named("_AllGather_Base")),
    "UNKNOWN_DTYPE": calling("all_reduce", dtype="Float8_e4m3fn"),
    "not UNKNOWN_DTYPE, two words": calling("all_reduce", dtype="signed char"),
    "not UNKNOWN_DTYPE, a barrier has no data": calling("barrier", dtype="Float8_e4m3fn"),
}
