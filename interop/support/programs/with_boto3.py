"""usage: with_boto3.py s3|others|refused. Prints its results as JSON."""

import json
import sys
from pathlib import Path

import boto3
import requests
from botocore.config import Config
from botocore.exceptions import ClientError


def client(service: str, path: str = ""):
    config = Config(retries={"total_max_attempts": 1})
    return boto3.client(service, endpoint_url=f"https://aws.test{path}", config=config)


def s3() -> dict:
    s3 = client("s3")
    note = {"Bucket": "photos", "Key": "2026/a note+ü.txt"}
    s3.put_object(**note, Body=b"0123456789", Metadata={"taken": "at  noon"})
    s3.upload_file("film", "photos", "2026/film")
    s3.download_file("photos", "2026/film", "film-again")
    listed = s3.list_objects_v2(Bucket="photos", Prefix="2026/")["Contents"]
    return {
        "note": s3.get_object(**note)["Body"].read().decode(),
        "range": s3.get_object(**note, Range="bytes=2-4")["Body"].read().decode(),
        "sizes": {each["Key"]: each["Size"] for each in listed},
        "same": Path("film").read_bytes() == Path("film-again").read_bytes(),
    }


def others() -> dict:
    # The colons are encoded once in the path, and twice in what is signed.
    name = "arn:aws:lambda:eu-west-1:123456789012:function:echo"
    called = client("lambda", "/lambda").invoke(FunctionName=name, Payload=b'{"n": 1}')
    got = client("dynamodb", "/dynamodb").get_item(TableName="orders", Key={"id": {"S": "7"}})
    return {"lambda": json.load(called["Payload"]), "dynamodb": got["Item"]}


def refused() -> dict:
    s3 = client("s3")
    link = s3.generate_presigned_url("get_object", {"Bucket": "photos", "Key": "a"})
    result = {"presigned": requests.get(link).status_code}
    calls = {
        "bucket": lambda: s3.get_object(Bucket="payroll", Key="a"),
        "copy": lambda: s3.copy_object(Bucket="photos", Key="a", CopySource="payroll/a"),
    }
    for name, call in calls.items():
        try:
            call()
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            result[name] = f"{status} {error.response['Error']['Message']}"
    return result


print(json.dumps({"s3": s3, "others": others, "refused": refused}[sys.argv[1]]()))
