//! The baseline for the launch benchmarks: the time to write the files of some repositories from memory, with one
//! thread for each core.
//!
//! `floor GIT_DIR...` loads the `HEAD` tree of each repository and prints `loaded`. Then, for each line on stdin, it
//! writes the trees into the directory on that line and prints the elapsed seconds.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use gix::object::tree::EntryKind;
use rustix::fs::{Mode, OFlags, openat, symlinkat};

struct Blob {
    name: OsString,
    kind: EntryKind,
    content: Vec<u8>,
}

type BlobsByDirectory = BTreeMap<PathBuf, Vec<Blob>>;

fn main() -> Result<()> {
    let mut directories = BlobsByDirectory::new();
    for git_dir in std::env::args_os().skip(1).map(PathBuf::from) {
        let repository = gix::open(&git_dir)?;
        let name = git_dir.file_stem().with_context(|| format!("GIT_DIR {} has no file name", git_dir.display()))?;
        load_tree(&repository.head_tree()?, Path::new(name), &mut directories)?;
    }
    let directories = Vec::from_iter(directories);
    println!("loaded");

    for destination in io::stdin().lines() {
        let start_time = Instant::now();
        write_directories(&directories, Path::new(&destination?))?;
        println!("{}", start_time.elapsed().as_secs_f64());
    }
    Ok(())
}

/// Adds the blobs of `tree` and its subtrees to `directories`, below `path`.
fn load_tree(tree: &gix::Tree<'_>, path: &Path, directories: &mut BlobsByDirectory) -> Result<()> {
    for entry in tree.iter() {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.filename()).to_owned();
        let kind = entry.mode().kind();

        if kind == EntryKind::Tree {
            load_tree(&entry.object()?.into_tree(), &path.join(name), directories)?;
        } else {
            let content = entry.object()?.data.clone();
            directories.entry(path.into()).or_default().push(Blob { name, kind, content });
        }
    }
    Ok(())
}

/// Each directory is written by a single thread, because the kernel serializes file creation within a directory.
fn write_directories(directories: &[(PathBuf, Vec<Blob>)], destination: &Path) -> io::Result<()> {
    let next_index = AtomicUsize::new(0);
    let run_writer = || {
        while let Some((path, blobs)) = directories.get(next_index.fetch_add(1, Ordering::Relaxed)) {
            write_directory(&destination.join(path), blobs)?;
        }
        Ok(())
    };

    let core_count = thread::available_parallelism()?.get();
    thread::scope(|scope| {
        let writers: Vec<_> = (0..core_count).map(|_| scope.spawn(run_writer)).collect();
        writers.into_iter().try_for_each(|writer| writer.join().expect("a writer thread panicked"))
    })
}

fn write_directory(path: &Path, blobs: &[Blob]) -> io::Result<()> {
    fs::create_dir_all(path)?;
    let directory = File::open(path)?;

    for Blob { name, kind, content } in blobs {
        if *kind == EntryKind::Link {
            symlinkat(content.as_slice(), &directory, name)?;
        } else {
            let mode = Mode::from_raw_mode(if *kind == EntryKind::BlobExecutable { 0o755 } else { 0o644 });
            let descriptor = openat(&directory, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)?;
            File::from(descriptor).write_all(content)?;
        }
    }
    Ok(())
}
