"""The schedd's answers to people and workers, each a thin layer over its state and storage."""

from condorpool.schedd.context import Schedd
from condorpool.schedd.services.chirp import Chirps
from condorpool.schedd.services.commands import Commands
from condorpool.schedd.services.dag_graphs import DagGraphs
from condorpool.schedd.services.delivery import Delivery
from condorpool.schedd.services.direct import DirectTransfers
from condorpool.schedd.services.explanations import Explanations
from condorpool.schedd.services.inputs import Inputs
from condorpool.schedd.services.local_jobs import LocalReports
from condorpool.schedd.services.metrics import Metrics
from condorpool.schedd.services.queries import Queries
from condorpool.schedd.services.stories import Stories
from condorpool.schedd.services.submissions import Submissions
from condorpool.schedd.services.transfers import Transfers
from condorpool.schedd.services.workers import Workers
from condorpool.wire.connection import Routes


class Services:
    """All of them, added to `routes`."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self.transfers = Transfers(schedd, routes)
        self.commands = Commands(schedd, routes)
        self.dag_graphs = DagGraphs(schedd, routes)
        self.direct = DirectTransfers(schedd, routes)
        Metrics(schedd, routes)
        Queries(schedd, routes)
        Submissions(schedd, routes, self.transfers)
        Inputs(schedd, routes, self.transfers)
        Workers(schedd, routes, self.transfers)
        Chirps(schedd, routes)
        LocalReports(schedd, routes)
        Stories(schedd, routes)
        Delivery(schedd, routes)
        Explanations(schedd, routes, self.transfers)
