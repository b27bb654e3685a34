//! What Linux says of this process's memory, and of the limits that its control groups set.

use std::fs;
use std::path::{Path, PathBuf};

use crate::host::Memory;

const KIB: u64 = 1024;

pub(super) struct SystemMemory {
    /// Where `proc` and the control groups' mount points are found.
    root: PathBuf,
}

impl Default for SystemMemory {
    fn default() -> Self {
        Self { root: "/".into() }
    }
}

impl Memory for SystemMemory {
    fn resident(&self) -> Option<u64> {
        self.size("proc/self/status", "VmRSS:")
    }

    fn limit(&self) -> Option<u64> {
        let groups = self.read("proc/self/cgroup");
        let mounts = self.read("proc/self/mountinfo");

        let files = mounts.lines().filter_map(Mount::parse);
        let files = files.flat_map(|mount| mount.limit_files(&groups));
        let limits = files.filter_map(|file| self.read(file).trim().parse().ok());
        limits.chain(self.size("proc/meminfo", "MemTotal:")).min()
    }
}

impl SystemMemory {
    /// A file that can't be read says nothing.
    fn read(&self, path: impl AsRef<Path>) -> String {
        let bytes = fs::read(self.root.join(path)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }

    /// Reads a line such as `MemTotal:   16384 kB`.
    fn size(&self, path: &str, label: &str) -> Option<u64> {
        let text = self.read(path);
        let line = text.lines().find_map(|line| line.strip_prefix(label))?;
        let count: u64 = line.split_whitespace().next()?.parse().ok()?;
        count.checked_mul(KIB)
    }
}

/// A hierarchy of control groups that can limit memory.
struct Mount<'a> {
    /// The group that the mount point shows. In a container it is often the container's own.
    top: &'a str,
    point: &'a str,
    /// As `/proc/self/cgroup` names the hierarchy. Version 2 has no name.
    controller: &'static str,
    file_names: &'static [&'static str],
}

impl<'a> Mount<'a> {
    /// `ID PARENT DEVICE TOP POINT OPTIONS... - TYPE SOURCE CONTROLLERS`
    fn parse(line: &'a str) -> Option<Self> {
        let (place, kind) = line.split_once(" - ")?;
        let mut place = place.split(' ').skip(3);

        let (controller, file_names): (_, &[_]) = match kind.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => ("", &["memory.max", "memory.high"]),
            ["cgroup", _, options] if lists(options, "memory") => {
                ("memory", &["memory.limit_in_bytes"])
            }
            _ => return None,
        };
        Some(Self {
            top: place.next()?,
            point: place.next()?.trim_start_matches('/'),
            controller,
            file_names,
        })
    }

    /// Those of the process's group and of every group above it, since each limits all below.
    fn limit_files(&self, groups: &str) -> Vec<PathBuf> {
        let group = groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            lists(controllers, self.controller).then_some(Path::new(group))
        });
        let below = group.and_then(|group| group.strip_prefix(self.top).ok());

        let mut files = Vec::new();
        for group in below.into_iter().flat_map(Path::ancestors) {
            let directory = Path::new(self.point).join(group);
            files.extend(self.file_names.iter().map(|name| directory.join(name)));
        }
        files
    }
}

fn lists(list: &str, name: &str) -> bool {
    list.split(',').any(|item| item == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: u64 = 16 << 20;
    const VERSION_1: &str = "4 3 0:3 /docker/a /cg/memory rw shared:1 - cgroup cgroup rw,memory\n";
    const VERSION_2: &str = "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 / /cg rw - cgroup2 none rw\n";

    fn limit(mounts: &str, groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        let proc = [
            ("proc/meminfo", "MemTotal:   16384 kB\nMemFree: 1 kB\n"),
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", groups),
        ];

        for (path, text) in proc.iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let root = root.path().into();
        SystemMemory { root }.limit()
    }

    #[test]
    fn version_2_takes_the_least_limit_on_the_way_up() {
        let files = [
            ("cg/pod/box/memory.max", "max\n"),
            ("cg/pod/box/memory.high", "5000\n"),
            ("cg/pod/memory.max", "4000\n"),
            ("cg/other/memory.max", "1\n"),
        ];

        assert_eq!(limit(VERSION_2, "0::/pod/box\n", &files), Some(4000));
        assert_eq!(limit(VERSION_2, "0::/pod/box\n", &files[..2]), Some(5000));
        assert_eq!(
            limit(VERSION_2, "0::/pod/box\n", &files[..1]),
            Some(MACHINE)
        );
    }

    #[test]
    fn container_finds_its_limit_at_the_mount_point() {
        let files = [
            ("cg/memory.max", "2000\n"),
            ("cg/memory/memory.limit_in_bytes", "1000\n"),
        ];
        let groups = "5:cpu,cpuacct:/x\n4:memory:/docker/a\n0::/\n";

        assert_eq!(limit(VERSION_1, groups, &files), Some(1000));
        assert_eq!(limit(VERSION_2, groups, &files), Some(2000));
    }

    #[test]
    fn machine_is_the_limit_when_no_group_has_a_lower_one() {
        let unlimited = [("cg/memory/memory.limit_in_bytes", "9223372036854771712\n")];

        assert_eq!(
            limit(VERSION_1, "4:memory:/docker/a\n", &unlimited),
            Some(MACHINE)
        );
        assert_eq!(limit("", "", &[]), Some(MACHINE));
    }
}
