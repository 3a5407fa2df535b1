"""The eventsourcing library's own tests of a recorder, on each store."""

from uuid import uuid4

import pytest
from eventsourcing.tests import persistence


class RecorderTestMixin:
    def create_recorder(self):
        return self.log.recorder

    def new_originator_id(self):
        return str(uuid4())

    def test_insert_subscribe(self):
        self.optional_test_insert_subscribe()


class TestSQLite(RecorderTestMixin, persistence.ApplicationRecorderTestCase):
    @pytest.fixture(autouse=True)
    def _log(self, tmp_path, open_test_log):
        self.log = open_test_log(tmp_path / "log.db", writer=True)


class TestKafka(RecorderTestMixin, persistence.ApplicationRecorderTestCase):
    @pytest.fixture(autouse=True)
    def _log(self, kafka_log, open_test_log):
        self.log = open_test_log(kafka_log, writer=True)
