import { readFileSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { listFiles, root } from '../../scripts/toolchain.js'

/** The README and the docs, by their paths from the root. */
export const pages = [...readdirSync(root), ...listFiles(join(root, 'docs')).map((file) => `docs/${file}`)].filter(
  (file) => file.endsWith('.md'),
)

export const read = (page) => readFileSync(join(root, page), 'utf8')
