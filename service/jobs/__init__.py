"""Work that runs outside the API process: reading uploads, and the queued jobs."""
