// Real processes. Whatever is still running when this process ends is killed.
import { spawn } from 'node:child_process'
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { root } from '../../scripts/toolchain.js'
import { killAtExit, tempDir } from './leftovers.js'

/** Starts a script, given as a path or file URL. Options: `args`, `env` (added to ours), `execArgv`, `cwd`. */
export function startScript(script, { args = [], execArgv = [], ...options } = {}) {
  const file = script instanceof URL ? fileURLToPath(script) : script
  return new Child(process.execPath, [...execArgv, file, ...args], { ...options, ipc: true })
}

/** Starts the source of an ES module, which can import 'hotlane' and this project's packages. */
export function startSource(source, options) {
  return startScript(writeModule(source), options)
}

/** Starts any program, without an IPC channel. */
export function startProgram(program, args, options) {
  return new Child(program, args, options)
}

/** These three resolve to `{ status, signal, stdout, stderr }` once the process has ended. */
export const runScript = (script, options) => startScript(script, options).exited
export const runSource = (source, options) => startSource(source, options).exited
export const runProgram = (program, args, options) => startProgram(program, args, options).exited

let moduleFolder
let modules = 0

/** Saves source where it can import 'hotlane' and this project's packages, and returns its path. Fits a Worker too. */
export function writeModule(source, extension = 'mjs') {
  if (!moduleFolder) {
    const outer = tempDir()
    moduleFolder = join(outer, 'app')
    mkdirSync(join(moduleFolder, 'node_modules'), { recursive: true })
    symlinkSync(join(root, 'node_modules'), join(outer, 'node_modules'))
    symlinkSync(root, join(moduleFolder, 'node_modules', 'hotlane'))
  }
  const file = join(moduleFolder, `module-${++modules}.${extension}`)
  writeFileSync(file, source)
  return file
}

class Child {
  stdout = ''
  stderr = ''
  /** What it has sent with `process.send` and `message()` has not yet taken. */
  messages = []
  #ended = false
  #wakers = []

  constructor(program, args, { env, cwd = root, ipc = false } = {}) {
    const stdio = ['pipe', 'pipe', 'pipe', ...(ipc ? ['ipc'] : [])]
    const options = { cwd, env: { ...process.env, ...env }, stdio, serialization: 'advanced' }
    this.process = killAtExit(spawn(program, args.map(String), options))
    this.pid = this.process.pid
    for (const name of ['stdout', 'stderr']) {
      this.process[name].setEncoding('utf8').on('data', (text) => this.#note(() => (this[name] += text)))
    }
    this.process.on('message', (message) => this.#note(() => this.messages.push(message)))
    this.process.on('error', (error) => (this.stderr += `${error.message}\n`))
    /** Resolves to `{ status, signal, stdout, stderr }`. */
    this.exited = new Promise((resolve) => {
      this.process.once('close', (status, signal) => {
        this.#note(() => (this.#ended = true))
        resolve({ status, signal, stdout: this.stdout, stderr: this.stderr })
      })
    })
  }

  send(message) {
    this.process.send(message)
  }

  /** Takes its next message, or the next that `accept` likes. Rejects if the process ends first. */
  message(accept = () => true) {
    return this.#until('a message', () => {
      const index = this.messages.findIndex(accept)
      return index >= 0 && this.messages.splice(index, 1)
    }).then(([message]) => message)
  }

  /** Resolves to the match once its output has one. Rejects if the process ends first. */
  output(pattern) {
    return this.#until(`printing ${pattern}`, () => this.stdout.match(pattern) ?? this.stderr.match(pattern))
  }

  /** Sends a signal, such as SIGSTOP or SIGCONT, and does not wait. */
  signal(name) {
    this.process.kill(name)
  }

  /** Sends a signal, and resolves like `exited`. */
  kill(signal = 'SIGKILL') {
    this.process.kill(signal)
    return this.exited
  }

  #note(change) {
    change()
    for (const wake of this.#wakers.splice(0)) wake()
  }

  async #until(what, find) {
    for (;;) {
      const found = find()
      if (found) return found
      if (this.#ended) throw new Error(`the process ended before ${what}:\n${this.stdout}${this.stderr}`)
      await new Promise((resolve) => this.#wakers.push(resolve))
    }
  }
}
