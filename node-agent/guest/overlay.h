#pragma once

// Both take the read-only trees of an image, the uppermost first, and use a mount namespace of their own.

// Puts a writable layer of that size, in memory, over the trees. The result hides the first, and the program runs.
// `words` are the trees, "--", and then the program with its arguments.
_Noreturn void overlay_and_run(const char *size_bytes, char **words);

// Shows `upper` over the trees at `scratch`/tree until stdin ends, and prints a line once it does.
// So the kernel turns whatever is done there into a layer, with whiteouts and copies of the folders above each change.
_Noreturn void overlay_and_wait(const char *upper, const char *scratch, char **trees);
