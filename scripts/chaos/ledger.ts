// The record that the checker reads. Each process appends to a journal of its own with a synchronous write, so what it
// has recorded is with the kernel before it goes on, and outlasts a SIGKILL.
import { closeSync, openSync, readSync, writeSync } from "node:fs"
import type { Body, QueueName, Result } from "./workload.ts"

/** Milliseconds on the machine's monotonic clock, which all of its processes share. */
export const now = (): number => Number(process.hrtime.bigint() / 1000n) / 1000

export interface Attempt extends Body {
  readonly retryCount: number
}

export type Event =
  | { readonly _tag: "Confirmed"; readonly messages: ReadonlyArray<Body> }
  /** One call of a handler. */
  | { readonly _tag: "Started"; readonly attempts: ReadonlyArray<Attempt> }
  | { readonly _tag: "Ended"; readonly attempts: ReadonlyArray<Attempt & { readonly result: Result }> }
  | { readonly _tag: "Paused" | "Resumed" }

export type Entry = Event & { readonly queue: QueueName; readonly at: number }

/** The entries of one process, in order. A worker that is started again keeps its `actor` and gets a new journal. */
export interface Journal {
  readonly actor: string
  readonly entries: ReadonlyArray<Entry>
}

export const journalWriter = (path: string): ((queue: QueueName, event: Event) => void) => {
  const file = openSync(path, "a")
  return (queue, event) => void writeSync(file, `${JSON.stringify({ ...event, queue, at: now() })}\n`)
}

export interface JournalReader {
  /** The entries since the last call. A line that is not complete yet waits, for ever if its writer was killed. */
  readonly read: () => Array<Entry>
  readonly close: () => void
}

const chunk = Buffer.allocUnsafe(256 * 1024)

export const journalReader = (path: string): JournalReader => {
  const file = openSync(path, "a+")
  let position = 0
  let rest = ""
  return {
    read: () => {
      for (let size; (size = readSync(file, chunk, 0, chunk.length, position)) > 0; position += size) {
        rest += chunk.toString("latin1", 0, size)
      }
      const lines = rest.split("\n")
      rest = lines.pop() ?? ""
      return lines.map((line) => JSON.parse(line))
    },
    close: () => closeSync(file)
  }
}
