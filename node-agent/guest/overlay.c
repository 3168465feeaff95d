#include "overlay.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fatal.h"

static char options[4096];

static void add_option(const char *text) {
    if (strlcat(options, text, sizeof options) >= sizeof options) fatal("cannot mount so many layers");
}

// By descriptor, since a mount may hide the path, and it may hold a comma.
static void add_folder(const char *prefix, const char *path) {
    int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) fatal("cannot open %s", path);
    char text[64];
    snprintf(text, sizeof text, "%s/proc/self/fd/%d", prefix, fd);
    add_option(text);
}

// Returns the word that ends the trees.
static char **add_trees(char **trees) {
    for (const char *prefix = "lowerdir="; *trees && strcmp(*trees, "--") != 0; prefix = ":")
        add_folder(prefix, *trees++);
    return trees;
}

static void own_mounts(void) {
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        fatal("cannot make a mount namespace");
}

static void write_setting(const char *path, const char *format, unsigned id) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || dprintf(fd, format, id) < 0) fatal("cannot write %s", path);
    close(fd);
}

static void own_users(void) {
    unsigned uid = geteuid(), gid = getegid();
    if (unshare(CLONE_NEWUSER) < 0) fatal("cannot make a user namespace");
    write_setting("/proc/self/setgroups", "deny", 0);
    write_setting("/proc/self/uid_map", "0 %u 1", uid);
    write_setting("/proc/self/gid_map", "0 %u 1", gid);
}

void overlay_and_run(const char *size_bytes, char **words) {
    own_mounts();
    char **end = add_trees(words), size[64];
    if (!end[0] || !end[1]) fatal("cannot run no program");
    snprintf(size, sizeof size, "size=%s", size_bytes);
    if (mount("layer", words[0], "tmpfs", 0, size) < 0 || chdir(words[0]) < 0 || mkdir("upper", 0) < 0 ||
        chmod("upper", 0755) < 0 || mkdir("work", 0700) < 0)
        fatal("cannot make a writable layer");
    // Without redirect_dir, which no user namespace may ask for, renaming a folder of the image fails with EXDEV.
    add_option(",upperdir=upper,workdir=work,redirect_dir=on");
    if (mount("overlay", words[0], "overlay", 0, options) < 0 || chdir("/") < 0) fatal("cannot mount an overlay");
    execv(end[1], end + 1);
    fatal("cannot run %s", end[1]);
}

void overlay_and_wait(const char *upper, const char *scratch, char **trees) {
    // Each marks its layers as the sandboxes of that user will read them: bubblewrap mounts with userxattr.
    const char *marks = geteuid() == 0 ? ",redirect_dir=on" : ",userxattr";
    if (geteuid() != 0) own_users();
    own_mounts();
    add_trees(trees);
    add_folder(",upperdir=", upper);
    // The layer must stand alone, whatever the kernel's defaults. Unless volatile, the end would sync the whole disk.
    add_option(",workdir=work,metacopy=off,index=off,volatile");
    add_option(marks);
    if (chdir(scratch) < 0 || mkdir("work", 0700) < 0 || mkdir("tree", 0700) < 0 ||
        mount("overlay", "tree", "overlay", 0, options) < 0)
        fatal("cannot mount an overlay");
    char byte = '\n';
    _exit(write(STDOUT_FILENO, &byte, 1) < 0 || read(STDIN_FILENO, &byte, 1) < 0);
}
