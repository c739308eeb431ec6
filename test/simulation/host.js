// A simulated machine: a file system that can fail and lose power, and the presence of its processes.
const diskError = (code) => Object.assign(new Error(`${code}: simulated`), { code })
const isWithin = (path, folder) => path === folder || path.startsWith(`${folder}/`)

export class Host {
  skewMs = 0
  wasSkewed = false
  boots = 0
  /** The operations that fail now: any of 'append', 'sync', 'rename' and 'remove'. */
  failing = []
  #world
  #bootedAt = 0
  /** By path. A file is `{ bytes, synced }`, and a folder has no bytes. */
  #names = new Map()
  /** What the names have been since they were last synced. A power cut leaves any one of these. */
  #history = [new Map()]
  /** For each live holder, those who want to hear of its death. */
  #present = new Map()
  /** `{ file, clock }` for each time that a file has been opened and not closed. */
  #opened = new Set()
  #locksOpenFiles

  /** With `locksOpenFiles` it is like Windows, and a run fails if it renames or replaces what is open. */
  constructor(world, { locksOpenFiles }) {
    this.#world = world
    this.#locksOpenFiles = locksOpenFiles
  }

  list(folder) {
    const names = [...this.#names.keys()].filter((path) => path.startsWith(`${folder}/`))
    return names.map((path) => path.slice(folder.length + 1)).filter((name) => !name.includes('/'))
  }

  /** Its processes must be dead. What was not synced is cut off anywhere, and may leave zeros. */
  reboot() {
    const { chance, scheduler } = this.#world
    this.#names = new Map(chance.pick(this.#history))
    this.#history = [new Map(this.#names)]
    for (const file of this.#names.values()) {
      if (!file.bytes) continue
      const kept = file.synced + chance.pick([0, chance.int(file.bytes.length - file.synced + 1)])
      // A zero in place of just a frame's closing bracket is corruption, by docs/formats.md.
      const zeros = kept < file.bytes.length && file.bytes[kept] !== 0x5d ? chance.pick([0, 40]) : 0
      file.bytes = Buffer.concat([file.bytes.subarray(0, kept)], kept + zeros)
      file.synced = file.bytes.length
    }
    this.boots++
    this.#bootedAt = scheduler.now
  }

  /** The Disk of one process. `beforeChange` may kill it, after which it changes nothing. */
  diskOf(clock, beforeChange) {
    const check = (operation) => {
      beforeChange()
      if (clock.stopped || this.failing.includes(operation)) throw diskError('EIO')
    }
    const sync = async (commit) => {
      await clock.sleep(this.#world.chance() * this.#world.syncMs)
      check('sync')
      commit()
    }
    const access = (file) => ({
      read: (into, at) => file.bytes.copy(into, 0, at),
      append: (bytes) => {
        check('')
        const fails = this.failing.includes('append')
        file.bytes = Buffer.concat([file.bytes, fails ? bytes.subarray(0, bytes.length >> 1) : bytes])
        if (fails) throw diskError('ENOSPC')
      },
      sync() {
        const { length } = file.bytes
        return sync(() => (file.synced = Math.max(file.synced, length)))
      },
    })
    return {
      locksOpenFiles: this.#locksOpenFiles,
      stat: (path) => this.#names.get(path) && { size: this.#names.get(path).bytes?.length ?? 0, mtimeMs: 0 },
      list: (folder) => this.#find(folder) && this.list(folder),
      boot: () => ({ id: `boot ${this.boots}`, uptimeMs: this.#world.scheduler.now - this.#bootedAt }),
      makeFolder: (path) => {
        check('append')
        if (!this.#names.has(path)) this.#change(() => this.#names.set(path, {}))
      },
      open: (path, mode) => {
        if (mode === 'w' || (mode === 'a' && !this.#names.has(path))) {
          check('')
          this.#find(path.slice(0, path.lastIndexOf('/')))
          this.#change(() => this.#names.set(path, { bytes: Buffer.alloc(0), synced: 0 }))
        }
        const use = { file: this.#find(path), clock }
        this.#opened.add(use)
        return { ...access(use.file), close: () => this.#opened.delete(use) }
      },
      rename: (from, to) => {
        check('rename')
        this.#find(from)
        if (this.#locksOpenFiles) for (const path of [from, to]) this.#assertClosed(path)
        this.#change(() =>
          this.#take(from).forEach(([path, file]) => this.#names.set(to + path.slice(from.length), file)),
        )
      },
      remove: (path) => {
        check('remove')
        if (this.#names.has(path)) this.#change(() => this.#take(path))
      },
      sync: async (path) => {
        const [file, names] = [this.#find(path), this.#history.at(-1)]
        await (file.bytes ? access(file).sync() : sync(() => this.#history.splice(0, this.#history.indexOf(names))))
      },
    }
  }

  /** The Presence of one process. */
  presenceOf(clock) {
    return {
      show: (holder) => {
        if (!clock.stopped) this.#present.set(holder, new Map())
        return () => this.withdraw(holder)
      },
      restore() {},
      isDead: async (holder, onDeath) => {
        if (!this.#present.get(holder)?.has(clock)) await clock.nextTurn()
        return !this.#present.get(holder)?.set(clock, onDeath)
      },
      close() {},
    }
  }

  withdraw(holder) {
    for (const [clock, onDeath] of this.#present.get(holder) ?? []) clock.after(1, onDeath)
    this.#present.delete(holder)
  }

  #find(path) {
    if (!this.#names.has(path)) throw diskError('ENOENT')
    return this.#names.get(path)
  }

  #assertClosed(renamed) {
    const inUse = new Set([...this.#opened].flatMap(({ file, clock }) => (clock.stopped ? [] : [file])))
    for (const [path, file] of this.#names) {
      if (isWithin(path, renamed) && inUse.has(file)) this.#world.fail(new Error(`locked: ${path} is open`))
    }
  }

  #take(folder) {
    const taken = [...this.#names].filter(([path]) => isWithin(path, folder))
    for (const [path] of taken) this.#names.delete(path)
    return taken
  }

  #change(edit) {
    edit()
    this.#history.push(new Map(this.#names))
  }
}
