// Merges the settlements of one channel into as few frames as is safe.
import type { Settlement, Verdict } from "../transport/transport.ts"

export class AckWindow {
  /** Delivered and not decided, in rising order. */
  readonly #open = new Set<number>()
  #acked: Array<number> = []
  #nacked: Array<Settlement> = []

  /** How many are decided and not yet taken. */
  get decided(): number {
    return this.#acked.length + this.#nacked.length
  }

  open(tag: number): void {
    this.#open.add(tag)
  }

  /** A tag that is not open is ignored: a second settlement would close the channel. */
  decide(tag: number, verdict: Verdict): void {
    if (!this.#open.delete(tag)) return
    if (verdict === "ack") this.#acked.push(tag)
    else this.#nacked.push({ verdict, tag, multiple: false })
  }

  /**
   * Everything decided since the last call. Nacks come first, so that a merged ack does not cover them. Acks below the
   * oldest open tag are one frame; those above it go singly, so a slow handler holds nothing up.
   */
  take(): Array<Settlement> {
    const settlements = this.#nacked
    const oldest = this.#open.values().next().value ?? Infinity
    let highest = 0
    let merged = 0
    for (const tag of this.#acked) {
      if (tag > oldest) settlements.push({ verdict: "ack", tag, multiple: false })
      else {
        highest = Math.max(highest, tag)
        merged++
      }
    }
    if (merged > 0) settlements.push({ verdict: "ack", tag: highest, multiple: merged > 1 })
    this.#acked = []
    this.#nacked = []
    return settlements
  }
}
