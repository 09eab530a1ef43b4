//! Jobs whose cause of slowness is known, and what the report's first screen says of them.
