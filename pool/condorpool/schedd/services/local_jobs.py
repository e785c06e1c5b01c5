"""Takes agents' reports of the jobs that they run themselves."""

from condorpool.errors import Error
from condorpool.schedd.context import Schedd
from condorpool.schedd.state.admission import MAX_COURIER_NAME, check_values
from condorpool.schedd.state.jobs import Mailbox
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.messages.local import LocalOrders, ReportLocalJobs


class LocalReports:
    """The schedd's side of `wire.messages.local`."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        self._agents: dict[Connection, Mailbox] = {}
        routes.on(ReportLocalJobs, self._report)

    async def _report(self, connection: Connection, report: ReportLocalJobs) -> LocalOrders:
        schedd, mailbox = self._schedd, Mailbox(connection.peer.name, report.courier)
        if connection not in self._agents:
            connection.on_close(self._agents.pop)
            for older, its_mailbox in list(self._agents.items()):
                if its_mailbox == mailbox and older.serial < connection.serial:
                    older.close("the agent has connected again")  # a late report would be untrue
            self._agents[connection] = mailbox
        if len(report.host) > MAX_COURIER_NAME:
            raise Error(f"a host's name may have at most {MAX_COURIER_NAME} characters")
        check_values(*(result.usage for result in report.ended))
        schedd.committer.check()
        if schedd.admissions:
            report.clusters = []  # they may be on their way in
        orders = schedd.state.local.answer(mailbox, report)
        await schedd.committer.flushed()
        return orders
