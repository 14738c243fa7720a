"""Hands a job to another installation. Each turn is a job there, under a key that lets it start only once."""

from coding_jobs_worker.agents.peer.phase import PeerPhase, stop_abandoned_turn

__all__ = ["PeerPhase", "stop_abandoned_turn"]
