"""The typed fields of the job options match their one table."""

from dataclasses import fields

from celery_mongobeat import JobInfo, JobOptions
from celery_mongobeat.jobs.definition import Definition
from celery_mongobeat.jobs.options import FIELD_OPTIONS, JOB_OPTIONS, OPTION_OF_FIELD


def test_job_options_and_job_info_have_each_option():
    assert set(JobOptions.__annotations__) == JOB_OPTIONS
    assert JOB_OPTIONS - {field.name for field in fields(JobInfo)} == set()


def test_a_definition_has_each_option_with_its_default():
    defaults = {field: value for field, value in Definition._field_defaults.items() if field != "task_id"}
    assert defaults == {field: option.default for field, option in OPTION_OF_FIELD.items()}


def test_no_two_options_share_a_stored_key():
    assert len({option.key for option in FIELD_OPTIONS.values()}) == len(FIELD_OPTIONS)
