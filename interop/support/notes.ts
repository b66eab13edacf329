// What sovr_memory_save and sovr_memory_search answer.

export interface Note {
  id: string;
  text: string;
  score?: number;
  passage?: { offset: number; line: number; heading?: string; documentBytes: number };
}

export interface Saved {
  id: string;
  near: Note[];
  notice?: string;
}

export interface Found {
  results: Note[];
  notice?: string;
}
