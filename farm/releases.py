"""How a store keeps the model that it was made with, when a later release changes a default."""

from typing import Any

#: For each release and kind of job, the settings that give that release's model today. They lie beneath
#: the store's own settings, and beneath those of any job file that resumes or grows it.
IMPLIED_SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "0.1.0": {
        "broad-line": {"preset": "ziparo"},
        "host-bias": {"preset": "berger"},
        "recovery": {"preset": "li"},
    },
}


def implied_settings(version: str, kind: str) -> dict[str, Any]:
    """What a job of that kind meant, without saying so, in that version of agn-farm."""
    return IMPLIED_SETTINGS.get(version, {}).get(kind, {})
