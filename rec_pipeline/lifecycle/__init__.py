"""One step for each asset, from the events to the champion's lists, and the upkeep of a store."""
