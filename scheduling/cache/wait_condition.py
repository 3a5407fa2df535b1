"""The base class of the conditions that block pending pods: node capacity, quotas and counts."""

from playhead.aggregates.resources import Demand, Vector


class WaitCondition:
    """Blocked classes are requeued when it reports more capacity and their demand fits.

    This base class accepts every demand.
    """

    mask = -1  # the resources that the available vectors limit

    def get_available_vectors(self) -> list[Vector] | None:
        """Return the available capacities, or None if the condition does not depend on amounts."""
        return None

    def can_fit(self, demand: Demand) -> bool:
        available_vectors = self.get_available_vectors()
        return available_vectors is None or any(
            demand.fits_capacity(available, self.mask) for available in available_vectors
        )

    def stop_watching(self) -> None:
        """Called when an equivalence class stops waiting on this condition."""
