"""sql.py ENGINE STATEMENT...: runs them on duckdb or on spark, and prints each one's rows as JSON."""

import json
import sys
from importlib import import_module
from typing import Any

Rows = list[dict[str, Any]]


def on_duckdb(statements: list[str]) -> list[Rows]:
    database = import_module("duckdb").connect(config={"autoinstall_known_extensions": False})
    results = []
    for statement in statements:
        answer = database.execute(statement)
        names = [column[0] for column in answer.description]
        results.append([dict(zip(names, row, strict=True)) for row in answer.fetchall()])
    return results


def on_spark(statements: list[str]) -> list[Rows]:
    builder = import_module("pyspark.sql").SparkSession.builder.master("local[2]")
    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.sql.shuffle.partitions": "2"}
    spark = builder.config(map=settings).getOrCreate()
    return [[row.asDict() for row in spark.sql(statement).collect()] for statement in statements]


if __name__ == "__main__":
    json.dump({"duckdb": on_duckdb, "spark": on_spark}[sys.argv[1]](sys.argv[2:]), sys.stdout)
