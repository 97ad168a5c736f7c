// Answers "when did work go on after this moment?". Only a message that was first published after the moment counts,
// since a worker whose link is dead can still finish what it holds. So it also has to know how long the backlog is.
import type { Entry } from "./ledger.ts"
import type { QueueName } from "./workload.ts"

interface Mark {
  readonly sentAt: number
  readonly at: number
}

export class Progress {
  /** For each actor and queue, every message that was newer than all before it. */
  readonly #marks = new Map<string, Array<Mark>>()
  /** For each queue, when the newest message that got so far was first published. */
  readonly #newest = { Confirmed: new Map<QueueName, number>(), Ended: new Map<QueueName, number>() }

  /** An actor's entries must come in order. */
  add(actor: string, entry: Entry): void {
    if (entry._tag !== "Confirmed" && entry._tag !== "Ended") return
    const done =
      entry._tag === "Confirmed" ? entry.messages : entry.attempts.filter(({ result }) => result === "succeeded")
    const newest = this.#newest[entry._tag]
    const key = `${actor} on ${entry.queue}`
    const marks = this.#marks.get(key) ?? []
    this.#marks.set(key, marks)
    for (const { sentAt } of done) {
      if (sentAt > (marks.at(-1)?.sentAt ?? -Infinity)) marks.push({ sentAt, at: entry.at })
      newest.set(entry.queue, Math.max(newest.get(entry.queue) ?? sentAt, sentAt))
    }
  }

  /** How many milliseconds of publishing the workers are behind, on the worst of the queues that they have begun. */
  get lag(): number {
    const { Confirmed, Ended } = this.#newest
    return Math.max(0, ...[...Confirmed].map(([queue, sentAt]) => sentAt - (Ended.get(queue) ?? sentAt)))
  }

  /** When the last of the actors had got such a message through the last of the queues, and which that was. */
  resumed(
    since: number,
    actors: ReadonlyArray<string>,
    queues: ReadonlyArray<QueueName>
  ): { at: number; last: string } {
    return actors
      .flatMap((actor) => queues.map((queue) => `${actor} on ${queue}`))
      .map((last) => ({ last, at: this.#marks.get(last)?.find(({ sentAt }) => sentAt >= since)?.at ?? Infinity }))
      .reduce((latest, next) => (next.at > latest.at ? next : latest))
  }
}
