#include "boot.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/vm_sockets.h>  // needs sys/socket.h before it

#include "fatal.h"
#include "network.h"
#include "wire.h"

enum { DISK_WAIT_MS = 5000, BACKLOG = 16, OPEN_FILES = 1 << 20 };

static void make_directory(const char *path, mode_t mode) {
    if (mkdir(path, mode) < 0 && errno != EEXIST) fatal("cannot create %s", path);
}

static void mount_at(const char *path, const char *type, const char *source, unsigned long flags,
                     const char *options) {
    make_directory(path, 0755);
    if (mount(source, path, type, flags, options) < 0) fatal("cannot mount %s (%s) on %s", source, type, path);
}

// The kernel opens the console for init only if the initramfs has a node for it.
static void open_console(void) {
    int console = open("/dev/console", O_RDWR | O_NOCTTY);
    if (console < 0) return;
    for (int fd = 0; fd <= STDERR_FILENO; fd++) dup2(console, fd);
    if (console > STDERR_FILENO) close(console);
}

static int is_module(const struct dirent *entry) {
    const char *suffix = strrchr(entry->d_name, '.');
    return suffix && strcmp(suffix, ".ko") == 0;
}

static void load_modules(void) {
    struct dirent **entries;
    int count = scandir("/modules", &entries, is_module, alphasort);
    if (count < 0) return;  // a kernel with everything built in
    for (int i = 0; i < count; i++) {
        char path[sizeof "/modules/" + sizeof entries[i]->d_name];
        snprintf(path, sizeof path, "/modules/%s", entries[i]->d_name);
        int fd = open(path, O_RDONLY | O_CLOEXEC);
        // ENODEV is how an accelerated driver, such as crc32c-intel, refuses a CPU.
        if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != ENODEV && errno != EEXIST))
            fatal("cannot load %s", path);
        close(fd);
        unlink(path);  // the initramfs is the guest's memory
        free(entries[i]);
    }
    free(entries);
}

static void mount_disk(const char *path, const char *type, const char *device, unsigned long flags,
                       const char *options) {
    for (int waited_ms = 0; access(device, F_OK) < 0 && waited_ms < DISK_WAIT_MS; waited_ms++) usleep(1000);
    mount_at(path, type, device, flags, options);
}

// Adds the disks of the layers that the image shares with others. They follow the scratch disk, the uppermost first.
static void mount_shared_layers(char *options, size_t size) {
    const char *count = getenv("BRINK_LAYERS");
    for (int i = 0; count && i < atoi(count); i++) {
        char device[] = "/dev/vdc", lower[] = ":/c";
        device[7] += i;
        lower[2] += i;
        mount_disk(lower + 1, "erofs", device, MS_RDONLY, NULL);
        strlcat(options, lower, size);
    }
}

static void enter_overlay(void) {
    // Without redirect_dir, renaming a directory of the image fails with EXDEV.
    char options[256] = "upperdir=/scratch/upper,workdir=/scratch/work,redirect_dir=on,lowerdir=/image";
    mount_disk("/image", "erofs", "/dev/vda", MS_RDONLY, NULL);
    mount_shared_layers(options, sizeof options);
    // Zeroing inode tables in the background would disturb a measurement, for a disk that is used once.
    mount_disk("/scratch", "ext4", "/dev/vdb", MS_NOATIME, "noinit_itable");
    make_directory("/scratch/upper", 0755);
    make_directory("/scratch/work", 0755);
    mount_at("/sandbox", "overlay", "overlay", MS_NOATIME, options);
    if (chdir("/sandbox") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
        fatal("cannot switch to the new root");
}

static void move_program(int from_directory, const char *name) {
    char path[sizeof "/.brink/" + NAME_MAX];
    snprintf(path, sizeof path, "/.brink/%s", name);
    int from = openat(from_directory, name, O_RDONLY | O_CLOEXEC);
    int to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0555);
    ssize_t count = from < 0 || to < 0 ? -1 : 1;
    while (count > 0) count = sendfile(to, from, NULL, 1 << 20);
    if (count < 0) fatal("cannot copy %s", path);
    close(from);
    close(to);
    unlinkat(from_directory, name, 0);
}

static void install_programs(DIR *programs) {
    mount_at("/.brink", "tmpfs", "brink", MS_NOSUID | MS_NODEV, "mode=755,size=16m");
    for (struct dirent *entry; (entry = readdir(programs));)
        if (entry->d_type == DT_REG) move_program(dirfd(programs), entry->d_name);
    closedir(programs);
    mount_at("/.brink", "tmpfs", "brink", MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL);
}

static void link_device(const char *path, const char *target) {
    if (symlink(target, path) < 0 && errno != EEXIST) fatal("cannot link %s", path);
}

// Done inside the new root, so that the image's symbolic links mean what they mean to its programs.
static void mount_system(void) {
    mount_at("/proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
    mount_at("/sys", "sysfs", "sysfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
    mount_at("/dev", "devtmpfs", "devtmpfs", MS_NOSUID, NULL);
    mount_at("/dev/pts", "devpts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666");
    mount_at("/dev/shm", "tmpfs", "shm", MS_NOSUID | MS_NODEV, "mode=1777");
    // A kernel may lack these two.
    make_directory("/dev/mqueue", 01777);
    mount("mqueue", "/dev/mqueue", "mqueue", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
    mount("cgroup2", "/sys/fs/cgroup", "cgroup2", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
    chmod("/dev/net/tun", 0666);
    chmod("/dev/fuse", 0666);
    link_device("/dev/core", "/proc/kcore");
    link_device("/dev/fd", "/proc/self/fd");
    link_device("/dev/stdin", "/proc/self/fd/0");
    link_device("/dev/stdout", "/proc/self/fd/1");
    link_device("/dev/stderr", "/proc/self/fd/2");
    make_directory("/tmp", 01777);
    if (chmod("/tmp", 01777) < 0) fatal("cannot open /tmp to all users");
}

static void set_sysctl(const char *path, const char *value) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write(fd, value, strlen(value)) < 0) fatal("cannot set %s", path);
    close(fd);
}

// The kernel's own defaults are lower, and some shrink with the memory. Images are written for these.
static void set_container_limits(void) {
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, OPEN_FILES}) < 0 ||
        setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) < 0)
        fatal("cannot raise the limits");
    set_sysctl("/proc/sys/fs/file-max", "2147483647");
    set_sysctl("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    set_sysctl("/proc/sys/net/ipv4/ping_group_range", "0 2147483647");
}

static int listen_on_vsock(void) {
    struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = VSOCK_PORT};
    int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, BACKLOG) < 0)
        fatal("cannot listen on vsock port %d", VSOCK_PORT);
    return fd;
}

int boot(void) {
    fatal_reboots();
    umask(022);
    mount_at("/dev", "devtmpfs", "devtmpfs", MS_NOSUID, NULL);
    open_console();
    load_modules();
    DIR *programs = opendir("/.brink");
    if (!programs) fatal("cannot open the initramfs's /.brink");
    enter_overlay();
    install_programs(programs);
    mount_system();
    set_container_limits();
    network_start();
    return listen_on_vsock();
}
