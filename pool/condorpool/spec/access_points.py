"""The part of a spec that says what each user's access point is like."""

from pydantic import Field

from condorpool.spec.fields import Text
from condorpool.spec.pods import PodRole, Resources
from condorpool.spec.units import Duration, Size


class AccessPoints(PodRole):
    max: int = Field(default=20, ge=0, le=2000)
    """The most access points that run at once. With 0, none is started."""
    calm_period: Duration = Field(default="15m", validate_default=True)
    """How long an access point stays after its last process has ended."""
    storage: Size = "10Gi"
    """The size of each home. Homes grow with it, and never shrink."""
    storage_class_name: Text | None = None
    """The class of new homes, by default the cluster's."""
    resources: Resources = Resources()
    """The container's CPU and memory. By default it requests 50m and 256Mi, and is limited to 2
    CPUs and 4Gi."""
