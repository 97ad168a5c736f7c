// The publishers and workers of a run, each a process behind proxies of its own, and the ledger that they write.
import { createWriteStream } from "node:fs"
import { join } from "node:path"
import { type FaultProxy, startProxy } from "../rabbitmq/proxy.ts"
import { ON_SOURCE, spawnTethered, type TetheredProcess } from "../system/process.ts"
import { type Entry, journalReader, type JournalReader } from "./ledger.ts"
import { Progress } from "./progress.ts"
import { within } from "./wait.ts"
import type { Workload } from "./workload.ts"

/** The drain deadline, and time for the steps that follow it. */
const STOP_MILLIS = 40_000

const root = join(import.meta.dirname, "../..")

export interface Actor {
  readonly name: string
  /** One for each node. */
  readonly proxies: ReadonlyArray<FaultProxy>
  readonly start: () => void
  readonly stop: (signal: "SIGKILL" | "SIGTERM") => Promise<void>
}

export class Fleet {
  readonly journals: Array<{ actor: string; entries: Array<Entry>; reader: JournalReader }> = []
  readonly incidents: Array<string> = []
  readonly progress = new Progress()
  confirmed = 0
  readonly #actors: Array<Actor> = []
  readonly #directory: string
  readonly #workload: Workload
  readonly #urls: ReadonlyArray<string>

  constructor(directory: string, workload: Workload, urls: ReadonlyArray<string>) {
    this.#directory = directory
    this.#workload = workload
    this.#urls = urls
  }

  /** Starts a program of this folder. Each actor tries another node first. */
  async add(name: string, program: string, extra: object): Promise<Actor> {
    const first = this.#actors.length % this.#urls.length
    const proxies = await Promise.all([...this.#urls.slice(first), ...this.#urls.slice(0, first)].map(startProxy))
    let child: TetheredProcess | undefined

    const start = (): void => {
      const path = join(this.#directory, `${name}.${this.journals.length}`)
      const journal = `${path}.jsonl`
      const own = { ...this.#workload, ...extra, name, journal, urls: proxies.map(({ url }) => url) }
      this.journals.push({ actor: name, entries: [], reader: journalReader(journal) })
      const args = [ON_SOURCE, join(import.meta.dirname, program), JSON.stringify(own)]
      const started = spawnTethered(process.execPath, args, { cwd: root, env: { ...process.env, NO_COLOR: "1" } })
      const log = createWriteStream(`${path}.log`)
      for (const stream of [started.stdout, started.stderr]) stream.pipe(log, { end: false })
      child = started
      void started.exited.then(({ code, signal }) => {
        log.end()
        if (child === started) this.incidents.push(`${name} ended by itself with ${code ?? signal}: see ${path}.log`)
      })
    }

    const stop: Actor["stop"] = async (signal) => {
      const stopped = child
      child = undefined
      if (stopped === undefined || (await within(stopped.end(signal), STOP_MILLIS))) return
      this.incidents.push(`${name} was still running ${STOP_MILLIS / 1000} s after ${signal}`)
      await stopped.end("SIGKILL")
    }

    const actor = { name, proxies, start, stop }
    this.#actors.push(actor)
    start()
    return actor
  }

  /** Reads what the processes have recorded since the last call. */
  catchUp(): void {
    for (const { actor, entries, reader } of this.journals) {
      for (const entry of reader.read()) {
        entries.push(entry)
        this.progress.add(actor, entry)
        if (entry._tag === "Confirmed") this.confirmed += entry.messages.length
      }
    }
  }

  async close(): Promise<void> {
    await Promise.all(this.#actors.map((actor) => actor.stop("SIGKILL")))
    await Promise.all(this.#actors.flatMap(({ proxies }) => proxies.map((proxy) => proxy.close())))
    for (const { reader } of this.journals) reader.close()
  }
}
