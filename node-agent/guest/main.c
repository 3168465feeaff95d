// brinkd: PID 1 and command server of a sandbox. It is static, so it runs in any unmodified image.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "boot.h"
#include "command.h"
#include "image.h"
#include "loop.h"
#include "memory.h"
#include "overlay.h"
#include "server.h"
#include "sibling.h"
#include "waits.h"

// Returns the listening descriptor.
static int parse_options(int argc, char **argv) {
    if (argc >= 5 && strcmp(argv[1], "--overlay") == 0) overlay_and_run(argv[2], argv + 3);
    if (argc >= 5 && strcmp(argv[1], "--merge") == 0) overlay_and_wait(argv[2], argv[3], argv + 4);
    if (argc == 5 && strcmp(argv[1], "--sibling") == 0) start_sibling(argv[2], atoi(argv[3]), argv[4]);
    if (argc >= 5 && strcmp(argv[argc - 2], "--process-bytes") == 0) {
        memory_limit_each_process(strtoull(argv[argc - 1], NULL, 10));
        argc -= 2;
    }
    if (argc == 5 && strcmp(argv[3], "--waits-fd") == 0) {
        waits_publish_to(atoi(argv[4]));
        argc = 3;
    }
    if (argc == 3 && strcmp(argv[1], "--listen-fd") == 0) {
        char *end;
        long fd = strtol(argv[2], &end, 10);
        if (end != argv[2] && !*end && fd >= 0 && fd <= INT_MAX) return (int)fd;
    }
    fputs("usage: brinkd --listen-fd N [--waits-fd N] [--process-bytes N]\n"
          "       brinkd --overlay BYTES TREE... -- PROGRAM ARGUMENT...\n"
          "       brinkd --merge UPPER SCRATCH TREE...\n"
          "       brinkd --sibling CGROUP FD SHELL\n",
          stderr);
    exit(2);
}

int main(int argc, char **argv) {
    // Known by name, not by having no arguments: the kernel hands init the boot words that it does not know.
    bool owns_machine = getpid() == 1 && argc > 0 && strcmp(argv[0], "/init") == 0;
    loop_init();
    int listen_fd = owns_machine ? boot() : parse_options(argc, argv);

    image_load();
    commands_init();
    server_init(listen_fd, owns_machine);
    for (;;) {
        // Unsigned, since -1 stands for never.
        unsigned expiry_ms = (unsigned)commands_expire(), sample_ms = (unsigned)waits_sample(commands_are_running());
        loop_run_once((int)MIN(expiry_ms, sample_ms));
        server_flush();
        memory_watch();
    }
}
