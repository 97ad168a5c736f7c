// The key under which a message is recorded. Stored format: with another spelling, old messages would run again.
import { createHash } from "node:crypto"
import { Permanent } from "../../../Failure.ts"
import { isShortString } from "../../format/limits.ts"

const HASHED = "sha256:"

/** What `text` cannot hold, or would hold as the same character as another. */
const UNSTORABLE = /[\p{Cc}\p{Cs}]/u

/** Different keys stay different. One that is long or odd is stored as its hash, so any key fits the index. */
export const storedKey = (key: string): string =>
  isShortString(key) && !UNSTORABLE.test(key) && !key.startsWith(HASHED)
    ? key
    : HASHED + createHash("sha256").update(key, "utf16le").digest("hex")

const refuse = (problem: string): Permanent =>
  new Permanent({ message: `The inbox cannot tell this message from others: ${problem}` })

export const fromMessageId = (id: string | undefined): string | Permanent => {
  const advice = "Have its publisher set one, or give Inbox.handler a key"
  if (id === undefined || id.trim() === "") return refuse(`it has no message id. ${advice}`)
  // Bytes that are not UTF-8 all read as this character, so two such ids would pass for one.
  return id.includes("\uFFFD") ? refuse(`it has no message id in UTF-8. ${advice}`) : storedKey(id)
}

export const fromUserKey = (key: unknown): string | Permanent => {
  if (typeof key === "bigint" || Number.isSafeInteger(key)) return storedKey(String(key))
  if (typeof key === "string") return key.trim() === "" ? refuse("its key is blank") : storedKey(key)
  const got = typeof key === "number" || key === null ? String(key) : typeof key
  return refuse(`its key must be text, a bigint or a safe integer, and is ${got}`)
}
