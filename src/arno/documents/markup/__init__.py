"""Reading text, Markdown, HTML, XML and DOCX."""
