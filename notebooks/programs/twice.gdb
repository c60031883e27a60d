set print thread-events off
set filename-display basename
set trace-commands on
break twice
run twice
delete
cuda block (1,0,0) thread (3,2,0)
next
next
next
next
print row
print col
print source
print a[source]
print a[row * cols + col]
