import { spawn } from "node:child_process"
import { mkdtempSync } from "node:fs"
import { rm } from "node:fs/promises"
import { tmpdir } from "node:os"
import { join } from "node:path"
import type { Readable } from "node:stream"

/** The option for Node that makes "effect-rabbitmq" mean src/. */
export const ON_SOURCE = "--conditions=effect-rabbitmq-source"

export interface ProcessExit {
  readonly code: number | null
  readonly signal: NodeJS.Signals | null
}

export interface ProcessOptions {
  readonly cwd?: string
  readonly env?: NodeJS.ProcessEnv
}

export interface TetheredProcess {
  readonly pid: number | undefined
  readonly stdout: Readable
  readonly stderr: Readable
  /** Both streams so far, in order of arrival. */
  readonly output: () => string
  /** Resolves once the process has ended and its output is complete. */
  readonly exited: Promise<ProcessExit>
  readonly isRunning: () => boolean
  readonly signal: (signal: NodeJS.Signals) => void
  /** Sends the signal and waits for the end. */
  readonly end: (signal: NodeJS.Signals) => Promise<ProcessExit>
}

// No handler runs on SIGKILL, but the kernel still closes our end of a pipe. A watcher in the child's process group
// waits for that, then kills the group. Node also closes the pipe when the child exits, which clears up its children.
const tether = `exec 3<&0; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-`

/** Starts a program that cannot outlive this process, however this process ends. */
export const spawnTethered = (
  command: string,
  args: ReadonlyArray<string>,
  options: ProcessOptions = {}
): TetheredProcess => {
  const child = spawn("/bin/sh", ["-c", tether, "sh", command, ...args], { ...options, detached: true })
  let output = ""
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", (text) => (output += text))
  child.on("error", (error) => (output += error.message))
  let running = true
  const exited = new Promise<ProcessExit>((resolve) =>
    child.on("close", (code, signal) => {
      running = false
      resolve({ code, signal })
    })
  )
  return {
    pid: child.pid,
    stdout: child.stdout,
    stderr: child.stderr,
    output: () => output,
    exited,
    isRunning: () => running,
    signal: (signal) => void child.kill(signal),
    end: (signal) => {
      child.kill(signal)
      return exited
    }
  }
}

/** Runs a program to its end and gives its output, or rejects with that output if it fails. */
export const run = async (command: string, args: ReadonlyArray<string>, options?: ProcessOptions): Promise<string> => {
  const child = spawnTethered(command, args, options)
  const { code, signal } = await child.exited
  if (code !== 0) throw new Error(`${[command, ...args].join(" ")} ended with ${code ?? signal}:\n${child.output()}`)
  return child.output()
}

export interface TempDirectory {
  readonly path: string
  readonly remove: () => Promise<void>
}

/** A directory that only this user can enter, and that is removed even if this process is killed. */
export const makeTempDirectory = (): TempDirectory => {
  const path = mkdtempSync(join(tmpdir(), "effect-rabbitmq-"))
  // The pause lets tethered processes die first, so that none writes into the directory while it is being removed.
  const sweeper = spawn("/bin/sh", ["-c", `read -r _; sleep 1; rm -rf "$1"`, "sh", path], {
    detached: true,
    stdio: ["pipe", "ignore", "ignore"]
  })
  sweeper.unref()
  return {
    path,
    remove: async () => {
      await rm(path, { recursive: true, force: true, maxRetries: 3 })
      sweeper.kill("SIGKILL")
    }
  }
}
