"""The wire protocol between the coordinator and site agents."""
