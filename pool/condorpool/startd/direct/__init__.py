"""Direct transfers: a job's files to and from URLs, past the schedd."""
