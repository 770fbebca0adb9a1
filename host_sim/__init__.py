"""The test harnesses, and the programs that drive the emulators."""
